"""Upper limits on requests and pools, which docs/api.md lists.

The constants' names are part of the API: in lower case, they are the keys of `model().limits`.
"""

IMAGE_BYTES = 512 * 2**20
IMAGE_PIXELS = 160_000_000
MESSAGE_BYTES = 1536 * 2**20
REQUEST_ITEMS = 200_000
ID_LENGTH = 1024
LABEL_LENGTH = 256
PHRASE_LENGTH = 1024
CLASSES = 2000
PICKS = 10_000
POOL_SIZE = 10_000_000
EMBEDDING_WIDTH = 16_384
METADATA_KEYS = 256
METADATA_KEY_LENGTH = 256
METADATA_VALUE_LENGTH = 1024
SLICES = 1000
