"""Makes tar files."""

import io
import tarfile


def archive(members, form=tarfile.GNU_FORMAT):
    """A member has bytes, None if it is a folder, or a type and a link's target."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as tar:
        for name, contents in members:
            info = tarfile.TarInfo(name)
            if isinstance(contents, bytes):
                info.size = len(contents)
            else:
                info.type, info.linkname = contents or (tarfile.DIRTYPE, "")
            tar.addfile(info, io.BytesIO(contents) if info.size else None)
    return file.getvalue()
