import pytest

from tuner.paths import file_labels, without_folders


@pytest.fixture(autouse=True)
def home(monkeypatch):
    monkeypatch.setenv("HOME", "/net/people/ann lee")


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("/tmp/pocl-ab/c/program.cl:3:1: error: x / y", "program.cl:3:1: error: x / y"),
        (r"C:\Users\someone\a.cl:3: error", "a.cl:3: error"),
        (r"'C:\\Program Files (x86)\\acme\\a.cl'", "'a.cl'"),
        ("cannot write /net/people/ann lee/.cache/x", "cannot write x"),
        ("cannot write /net/people/ann lee/x", "cannot write x"),
        ("no room in /net/people/ann lee", "no room in ~"),
        ("no room in /home/bob", "no room in ~"),
        ("in /data/Bob's models (old)/acme//a.cl and /tmp/b/c.cl", "in a.cl and c.cl"),
        ("cannot load /opt/acme/a.so because of input/output", "cannot load a.so because of input/output"),
        ("options: -I/srv/acme/include -I ../acme/more", "options: -Iinclude -I more"),
        ("died (/srv/acme/lib.so+0x12)", "died (lib.so+0x12)"),
        (r"C:\Users\Eve Doe\v1.2 beta\acme\a.cl and /mnt/home/eve/b.cl", "a.cl and b.cl"),
        ("error: a[i]/b/c", "error: a[i]/b/c"),
    ],
)
def test_folders_are_taken_out_of_messages(message, kept):
    assert without_folders(message) == kept


@pytest.mark.parametrize(
    "labels",
    [
        {"/srv/acme/a.db": "a.db", r"C:\acme\b.db": "b.db", "acme/c.db": "c.db"},
        {"/srv/acme/x/a.db": "x/a.db", "/srv/other/y/a.db": "y/a.db"},
        {"/srv/x/v1/a.db": "x/v1/a.db", "/srv/y/v1/a.db": "y/v1/a.db", "/srv/y/v2/a.db": "v2/a.db"},
        {"/srv/acme/a.db": "a.db", "/srv/acme/old/a.db": "old/a.db"},
        {"a.db": "a.db", "/srv/acme/x/a.db": "x/a.db"},
        {"/srv/x/A.db": "x/A.db", "/srv/y/a.db": "y/a.db"},
        {"/home/bob/x/a.db": "x/a.db", "/Users/eve/a.db": "a.db #1", "/home/eve/a.db": "a.db #2"},
        {"/home/bob/x/a.db": "a.db #1", "/net/people/ann lee/x/a.db": "a.db #2"},
        {"postgresql://host/a": "postgresql://host/a", "/srv/a": "a"},
    ],
)
def test_files_keep_the_fewest_folders_that_tell_them_apart_and_never_a_home(labels):
    assert file_labels(labels) == labels
