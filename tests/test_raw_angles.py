"""Lists of angles, as people, spreadsheets and scanners save them."""

import sys

import numpy as np
import pytest

from sparsect.errors import InputError
from sparsect.files.raw import read_angles


def lines(form, head="", foot=""):
    return lambda angles: (
        head + "\n".join(form.format(n=n, m=n + 1, a=a, t=n * 1.7 + 3) for n, a in enumerate(angles)) + foot
    )


def in_german(write):
    return lambda angles: write(angles).replace(".", ",")


FORMS = {
    "plain": lines("{a}"),
    "short": lines("{a:g}"),
    "savetxt": lines("{a:.18e}", "# theta\n"),
    "one line": lambda angles: ",".join(f"{a:g}" for a in angles),
    "list": lambda angles: f"angles = {list(angles)}",
    "printed array": lambda angles: np.array2string(angles, threshold=sys.maxsize),
    "title": lines("{a}", "Scan 12 of 2024-05-01\n\nangle (deg)\n", "\n\nTotal 60\n"),
    "count first": lines("{a}", "60\n"),
    "degree signs": lines("{a}°"),
    "numbered": lines("{m}:\t{a}", "Proj\tAngle(deg)\n"),
    "csv": lines("{n},{a:g}"),
    "pandas": lines("{n},{a},{t}", ",theta,time\n"),
    "index last": lines("{a} {m}", "angle view\n"),
    "file names": lines("p_{n:04}.tif, {a}", "file, angle\n"),
    "ctdata": lines(
        "{m}\t{a}\t{t}", "Projections\tFrames\tExposure(ms)\n60\t1\t500.0\nProjection\tAngle(deg)\tTime(s)\n"
    ),
    "decimal commas": in_german(lines("{a}")),
    "short decimal commas": in_german(lines("{a:g}")),
    "semicolons": in_german(lines("{n};{a};;", "view;angle;;\n")),
    "semicolons in one line": in_german(lambda angles: ";".join(map(str, angles))),
    "quoted": lambda angles: "\n".join(f'{n},"{str(a).replace(".", ",")}"' for n, a in enumerate(angles)),
    "two rows": lambda angles: "view," + ",".join(map(str, range(60))) + "\nangle," + ",".join(map(str, angles)),
    "radians": lambda angles: lines("{a}", "angle [rad]\n")(np.deg2rad(angles)),
    "repeats": lambda angles: lines("{a}")(np.r_[[angles[0]] * 10, angles, [angles[-1] + 1e-4] * 10]),
    "back to the start": lambda angles: lines("{a}")(np.r_[angles[0], angles, [angles[0]] * 3]),
    "each twice": lambda angles: lines("{a}")(np.repeat(angles, 2)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("start", "step"), [(0, 3), (0.5, 1), (0, 1), (-88.25, 1.5), (354, -6)])
def test_every_form_gives_the_same_angles(tmp_path, form, start, step):
    angles = start + step * np.arange(60.0)
    (tmp_path / "a.txt").write_text(FORMS[form](angles), "utf-8")
    assert read_angles(tmp_path / "a.txt", 60) == pytest.approx(angles, abs=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("Winkel (°)\n0°\n137,5°\n275°\n52,5°\n", encoding, newline="\r\n")
    assert read_angles(tmp_path / "a.txt", 4).tolist() == [0, 137.5, 275, 52.5]


@pytest.mark.parametrize("shape", [lambda a: a, lambda a: a[:, None], lambda a: np.c_[np.arange(5), a]])
def test_arrays(tmp_path, shape):
    np.save(tmp_path / "a.npy", shape(angles := np.arange(5) * 36))
    assert np.array_equal(read_angles(tmp_path / "a.npy", 5), angles)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1.5\n45 3.1\n90 4.4\n135 6", "columns 1 and 2 could each be"),
        ("1 0 1.5\n2 1 3.1\n3 2 4.4\n4 3 6", "columns 2 and 3 could each be"),
        ("0\n45\n9O\n135\n", "Line 3 .* '9O'"),
        ("0,0\n1,45.0\n2,\n3,135", "Line 3 .* '2,'"),
        ("0,12\n1,170\n2,31\n3,95", "one angle, or an index and an angle"),
        ("n,angle,time\n1,,9.5\n2,45,10\n3,90,12\n4,135,13", "Line 2 .* '1,,9.5'"),
        ("angle\nNaN\n45\n90\n135", "Line 2 .* 'NaN'"),
        ("(45)\n0\n45\n90", r"Line 1 .* '\(45\)'"),
        ("angles\nnone", "no angles"),
    ],
)
def test_what_cannot_be_told_is_named(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_angles(tmp_path / "a.txt", 4)


@pytest.mark.parametrize("views", [30, 59, 61, 120])
def test_a_list_of_another_length_is_not_made_to_fit(tmp_path, views):
    (tmp_path / "a.txt").write_text(FORMS["csv"](np.arange(60) * 3))
    assert np.array_equal(read_angles(tmp_path / "a.txt", views), np.arange(60) * 3)


def test_the_pins_angles(real_data):
    assert read_angles(real_data / "measured/pin.angles.txt", 91) == pytest.approx(np.arange(91) * 2 - 88.2, abs=1e-3)
