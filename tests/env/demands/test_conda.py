from pathlib import Path

import pytest

from xcluster import InputError

SAMPLES = Path(__file__).parent / "samples" / "conda"
PYTHON_PACKAGES = {"msgpack", "packaging", "pip", "python", "pyyaml", "setuptools", "six", "typing-extensions", "wheel"}


def environment(*specs):
    return "name: lab\ndependencies:\n" + "".join(f"  - {spec}\n" for spec in specs)


@pytest.mark.parametrize("sample", ["environment.yml", "no-builds.yml", "export.txt", "explicit.txt"])
def test_real_exports_give_their_python_packages_under_pypis_names(files, sample):
    wants = {want.name: want for want in files.demand(SAMPLES / sample).wants}
    assert wants.keys() - {"idna"} == PYTHON_PACKAGES
    assert "1.2.3" in wants["msgpack"].allowed[0] and "1.2.4" not in wants["msgpack"].allowed[0]


def test_condas_freeze_lines_pin_nothing(files):
    assert files.wants(SAMPLES / "freeze.txt") == [
        "idna==3.6",
        "msgpack",
        "packaging",
        "pyyaml",
        "six",
        "typing-extensions",
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("python=3.10", "python==3.10.*"),
        ("NumPy = 1.26", "numpy==1.26.*"),
        ("numpy==1.26.4", "numpy==1.26.4"),
        ("numpy 1.26.* py311*", "numpy==1.26.*"),
        ("numpy >=1.26, <2", "numpy<2,>=1.26"),
        ("numpy=1.26|2.2", "numpy==1.26.* or ==2.2.*"),
        ("numpy>=1.26.*", "numpy>=1.26"),
        ("numpy[version='>=1.26']", "numpy>=1.26"),
        ("conda-forge/linux-64::pytorch=2.5.1=cpu_mkl_py311_h1234567_0", "torch==2.5.1.*"),
        ("pytorch=*=*cuda*", "torch"),
        ("librosa", "librosa"),
        ("python-tzdata", "tzdata"),
        ("sel(linux): six", "six"),
    ],
)
def test_match_specifications_become_pep_440(files, spec, expected):
    assert files.read("environment.yml", environment(spec)) == [expected]


def test_packages_that_are_not_pythons_are_skipped(files):
    specs = "cudatoolkit=11.8", "tzdata=2026c", "jpeg=9e", "gxx_linux-64", "novel-tool=1=h1234567_0", "sel(win): six"
    assert files.read("environment.yml", environment(*specs)) == []


def test_the_pip_section_is_a_requirements_file(files):
    files.write("more.txt", "idna==3.6")
    text = environment("pip:\n    - Scikit_Learn==1.5.0\n    - -r more.txt\n    - --pre")
    sklearn, idna = files.demand(files.write("environment.yml", text)).wants
    assert (sklearn.name, sklearn.place.line, idna.name) == ("scikit-learn", 4, "idna")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies:\n\t- numpy", ":2: .*not tabs"),
        ("dependencies: numpy", ":1: `dependencies:` must be a list"),
        (environment("six", "numpy: 1.26"), ":4: .*write name=version"),
        (environment("numpy>=>1"), ":3: .*not a version constraint"),
        (environment("pip:\n    - numpy=1"), ":4: .*write == to pin"),
        ("dependencies: &a [*a]", "must be a package"),
        ("dependencies: " + "[" * 600, "not valid YAML"),
        (environment("six") + "dependencies: []", ":4: .*appears twice"),
        ("name: lab", "no `dependencies:` list"),
        ("#" * 300_000, "limit of 256 KiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_environment_file_gives_file_line_and_cause(files, text, message):
    with pytest.raises(InputError, match=f"environment.yml.*{message}"):
        files.read("environment.yml", text)
