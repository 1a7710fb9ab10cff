from tests.adaptation.conftest import _own_cache, teacher  # noqa: F401
