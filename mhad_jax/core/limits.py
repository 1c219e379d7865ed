"""Input past these limits is refused before it costs time or memory."""

GIB = 2**30

JSON_BYTES = 16 * GIB
DECOMPRESSED_BYTES = 2 * GIB
TOML_BYTES = 2**20
SKELETON_ARCHIVE_BYTES = GIB // 4
RECORDING_BYTES = 2**22
KEYPOINTS = 1024
PEOPLE_PER_IMAGE = 5000
ID_CHARACTERS = 256


def in_words(size: int) -> str:
    return f"{size / GIB:g} GiB" if size >= GIB else f"{size / 2**20:g} MiB"
