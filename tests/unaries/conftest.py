from ..features.conftest import config, dense, descriptors, encoded, image, vocabularies  # noqa: F401
