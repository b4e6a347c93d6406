"""Makes a wheel self-contained: `bundle.py WHEEL FOLDER`, with the Python of build/wheel-env/.

auditwheel would give the libraries new file names, but leave their symbols. A libjpeg or an OpenSSL
that another package has loaded globally would then answer our calls. So each library gets a private
name for its file and for every symbol, and auditwheel only checks and tags the result.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from elftools.elf.elffile import ELFFile

ENVIRONMENT = Path(sys.prefix)
PRIVATE = "ringloader_"
SYSTEMS = ("ld-", "libc.", "libdl.", "libm.", "libpthread.", "libresolv.", "librt.")
GCC = "libgcc_s.so.1"
VERSIONS = [(GCC, "GCC"), ("libz.so.1", "ZLIB")]
VERSIONS += [("libstdc++.so.6", "GLIBCXX"), ("libstdc++.so.6", "CXXABI")]
COMPILED_IN = {"dlpack", "libboost-headers", "xxhash"}


def run(*command: object) -> None:
    path = {"PATH": f"{ENVIRONMENT / 'bin'}:{os.environ['PATH']}"}
    subprocess.run([*map(str, command)], check=True, env=os.environ | path)


def needed(binary: Path) -> list[str]:
    with binary.open("rb") as file:
        tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        names = [tag.needed for tag in tags if not tag.needed.startswith(SYSTEMS)]
    # A process must have one unwinder, the system's. Highway only needs a newer one's arithmetic.
    return [name for name in names if name != GCC or "hwy" in binary.name]


def defined(binary: Path) -> set[str]:
    with binary.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {each.name for each in symbols if each.name and type(each["st_shndx"]) is int}


def private_name(library: str) -> str:
    return f"lib{PRIVATE}{library.removeprefix('lib')}"


def copy_libraries(extension: Path, folder: Path) -> dict[str, Path]:
    """OpenSSL and Kerberos would look for settings under the build's prefix, so that is blanked."""
    prefix, copies, waiting = os.fsencode(ENVIRONMENT), {}, needed(extension)
    folder.mkdir()
    while waiting:
        if (name := waiting.pop()) not in copies:
            copies[name] = copy = folder / private_name(name)
            contents = (ENVIRONMENT / "lib" / name).read_bytes()
            copy.write_bytes(contents.replace(prefix, b"/dev/null".ljust(len(prefix), b"/")))
            waiting += needed(copy)
    return copies


def rename_versions(binary: Path, families: set[str]) -> None:
    """auditwheel would take these for demands on the system's copies of the libraries."""
    with binary.open("r+b") as file:
        section = ELFFile(file).get_section_by_name(".dynstr")
        names = section.data()
        for family in map(str.encode, families):
            names = names.replace(b"\0%s_" % family, b"\0R%s_" % family[1:])
        file.seek(section["sh_offset"])
        file.write(names)


def isolate(extension: Path, libraries: dict[str, Path], renames: Path) -> None:
    symbols = {name: defined(library) for name, library in libraries.items()}
    for binary in (extension, *libraries.values()):
        private = {*libraries} - {GCC} | {*needed(binary)}
        private |= {GCC} if binary == libraries.get(GCC) else set()
        names = set().union(*map(symbols.get, private))
        renames.write_text("".join(f"{name} {PRIVATE}{name}\n" for name in sorted(names)))
        run(f"{platform.machine()}-conda-linux-gnu-strip", "--strip-unneeded", binary)
        rename_versions(binary, {family for name, family in VERSIONS if name in private})
        run("patchelf", "--rename-dynamic-symbols", renames, binary)
        for name in needed(binary):
            run("patchelf", "--replace-needed", name, private_name(name), binary)
        run("patchelf", "--set-soname", binary.name, binary)
        run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../ringloader.libs", binary)
        if exposed := {n for n in defined(binary) if not n.startswith((PRIVATE, "PyInit__core"))}:
            sys.exit(f"{binary.name} still exports {exposed.pop()}")


def copy_notices(libraries: set[str], folder: Path) -> None:
    files, lines = {f"lib/{name}" for name in libraries}, []
    for record in sorted(ENVIRONMENT.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] in COMPILED_IN or files.intersection(package["files"]):
            unpacked = Path(package["extracted_package_dir"])
            (notices, *_) = *unpacked.glob("info/licenses"), *unpacked.glob("share/licenses")
            shutil.copytree(notices, folder / package["name"])
            lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
    shutil.copy(next(ENVIRONMENT.glob("share/doc/*/README.ijg")), folder / "libjpeg-turbo")
    header = (ENVIRONMENT / "include" / "pugixml.hpp").read_text()
    (folder / "pugixml" / "LICENSE").write_text(header[header.rindex("/**") :])
    lines.append("\nIt is based in part on the work of the Independent JPEG Group.\n")
    (folder / "nanobind").mkdir()
    for file in distribution("nanobind").files or ():
        if file.name.startswith("LICENSE"):
            shutil.copy(file.locate(), folder / "nanobind" / f"{file.parent.name}.txt")
    heading = "This wheel holds nanobind, and these packages of conda-forge:\n\n"
    (folder / "BUNDLED.txt").write_text(heading + "".join(lines))


def main(wheel: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.unpack_archive(wheel, tree := scratch / "tree", "zip")
        (extension,) = tree.glob("ringloader/_core*.so")
        libraries = copy_libraries(extension, tree / "ringloader.libs")
        isolate(extension, libraries, scratch / "renames")
        copy_notices(set(libraries), next(tree.glob("*.dist-info")) / "licenses" / "bundled")
        run("wheel", "pack", tree, "--dest-dir", scratch)
        tag = f"manylinux_2_28_{platform.machine()}"
        (packed,) = scratch.glob("*.whl")
        run("auditwheel", "repair", "--only-plat", "--plat", tag, "-w", destination, packed)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
