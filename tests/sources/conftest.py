import pytest


@pytest.fixture
def save(tmp_path):
    def save(content, name="layers.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
