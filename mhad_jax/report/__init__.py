"""Results as tables, figures and HTML. Only the figure modules import Matplotlib."""
