"""Read the samples in an Inspect `.eval` log, which is a ZIP archive of JSON files."""

import sys
import zlib
from collections.abc import Iterator

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # Inspect compresses with Zstandard
    from backports.zstd import ZstdError, zipfile

from gatekeeper.tracing.compressed import FREE_BYTES, MAX_RATIO
from gatekeeper.tracing.locations import convert_remote_errors, to_path


def read_samples(file: str, max_bytes: int) -> Iterator[bytes]:
    """Yield the JSON text of each sample in `file`. Raise ValueError if the archive is damaged or past a limit."""
    try:
        with convert_remote_errors():
            source = to_path(file).open("rb")
        with source, zipfile.ZipFile(source) as archive:
            # A sample that was retried is written again under the same name.
            entries = {entry.filename: entry for entry in archive.infolist() if entry.filename.startswith("samples/")}
            samples = [entry for name, entry in entries.items() if name.endswith(".json")]
            if not samples:
                raise ValueError("the ZIP archive has no samples/*.json, so it is not an Inspect log with samples")
            compressed_size = sum(entry.compress_size for entry in samples)
            if sum(entry.file_size for entry in samples) > max(FREE_BYTES, MAX_RATIO * compressed_size):
                raise ValueError(f"the archive unpacks to more than the limit of {MAX_RATIO} times its size")
            for entry in samples:
                if entry.file_size > max_bytes:
                    raise ValueError(f"{entry.filename!r:.80} is over the size limit of {max_bytes:,} bytes a document")
                with archive.open(entry) as stream:
                    yield stream.read(entry.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, ZstdError, OSError, EOFError, RuntimeError) as error:
        raise ValueError(f"the ZIP archive cannot be read: {error}") from None
