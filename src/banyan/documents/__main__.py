"""Carry out one order, given as JSON. A failure is exit code 1, with its cause as the last line of stderr."""

import json
import signal
import sys
import warnings
import zipfile
from pathlib import Path, PureWindowsPath

from banyan.guest.disk import write_atomically
from banyan.guest.documents import (
    ENCRYPTED,
    OLE,
    PDF,
    REPORT,
    TEXT,
    TIME_LIMIT_S,
    ZIP,
    DocumentError,
    Report,
    is_url,
)
from banyan.guest.text import MAX_TEXT_BYTES, unix_lines

# Of XML, once unpacked. Word's parser holds it all in memory, at many times this size.
_MAX_WORD_BYTES, _MAX_EXCEL_BYTES = 50_000_000, 250_000_000
_WORKBOOKS = {"workbook.xml": ".xlsx", "workbook.bin": ".xlsb", "content.xml": ".ods"}


def carry_out(
    source: str, folder: str, pages: list[int], offline: bool, download: list[str] | None = None
) -> None:
    """`download` is the URL, media type and character set of a `source` that another machine has fetched."""
    target = Path(folder)
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    if pages:
        from banyan.documents import pdf

        pdf.draw(Path(source), pages, target)
        return
    if is_url(source):
        from banyan.documents import web

        text, report = web.fetch(source, target, offline)
    elif download:
        from yarl import URL

        from banyan.documents import web

        url, *kinds = download
        got = web.Download(URL(url), Path(source).name, kinds[0], kinds[1] or None, Path(source).read_bytes())
        text, report = web.read(got, target)
    else:
        text, report = _convert(Path(source))
    data = unix_lines(text).encode(errors="replace")
    _check_size(len(data), MAX_TEXT_BYTES, "its text is")
    write_atomically(target / TEXT, data)
    write_atomically(target / REPORT, json.dumps(report).encode())


def _convert(path: Path) -> tuple[str, Report]:
    _check_size(path.stat().st_size, MAX_TEXT_BYTES, "it is")
    with path.open("rb") as file:
        head = file.read(1024)
    if head.startswith(ZIP):
        return _convert_office(path)
    if head.startswith(OLE):
        return _convert_old_office(path)
    if PDF in head:
        from banyan.documents import pdf

        return pdf.convert(path)
    raise DocumentError("it is damaged, or is not what its name says" if head else "it is empty")


def _convert_office(path: Path) -> tuple[str, Report]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        size = sum(
            part.file_size for part in archive.infolist() if part.filename.endswith((".xml", ".rels", ".bin"))
        )
    if any(name.startswith("word/") for name in names):
        from banyan.documents import word

        _check_size(size, _MAX_WORD_BYTES, "its unpacked content is")
        return word.convert(path)
    parts = {PureWindowsPath(name).name for name in names}  # Some programs write backslashes.
    if not (suffix := next((suffix for part, suffix in _WORKBOOKS.items() if part in parts), None)):
        raise DocumentError("it is a zip archive without the usual parts of a Word or Excel file")
    from banyan.documents import excel

    _check_size(size, _MAX_EXCEL_BYTES, "its unpacked content is")
    return excel.convert(path) if "xl/workbook.xml" in names else excel.convert_other(path, suffix)


def _convert_old_office(path: Path) -> tuple[str, Report]:
    """The container of .doc and .xls, and of any encrypted Office file. The names of its parts tell which."""
    data = path.read_bytes()
    if "EncryptedPackage".encode("utf-16-le") in data:
        raise DocumentError(ENCRYPTED)
    # Either kind may have the other embedded in it.
    if "WordDocument".encode("utf-16-le") in data and path.suffix.lower() != ".xls":
        raise DocumentError("it is in Word's old format, .doc. Save it as .docx")
    from banyan.documents import excel

    return excel.convert_other(path, ".xls")


def _check_size(size: int, limit: int, subject: str) -> None:
    if size > limit:
        raise DocumentError(
            f"it is too large: {subject} {size / 1e6:,.0f} MB, and the limit is {limit / 1e6:.0f} MB"
        )


def _cause(error: BaseException) -> str:
    match error:
        case DocumentError():
            return str(error)
        case ModuleNotFoundError():
            return f"Banyan's own environment, {sys.prefix}, lacks {error.name}. Install Banyan again"
        case MemoryError():
            return "it is too large for the memory"
        case RecursionError():
            return "its parts are nested too deeply"
        case OSError() if error.strerror:
            return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        case _:  # Parsers raise all kinds of errors on a bad file.
            return f"it is damaged or cut short ({type(error).__name__}: {error})"


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # It ends the process even inside a parser's C code.
    signal.alarm(TIME_LIMIT_S)
    warnings.simplefilter("ignore")
    try:
        carry_out(**json.loads(sys.argv[1]))
    except BaseException as error:  # A panic in Rust is not an Exception.
        sys.exit("\n" + " ".join(_cause(error).split()))
