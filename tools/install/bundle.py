"""Makes an unpacked wheel portable: copies in the libraries that it links to, with their licences.

auditwheel would leave out zlib and Expat, which a machine with a standalone Python may lack.
"""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

GLIBC = re.compile(r"(libc|libm|libdl|libpthread|librt|ld-linux[\w-]*)\.so")
ARC4RANDOM = """
#include <stdlib.h>
#include <sys/random.h>
void arc4random_buf(void *bytes, size_t size) { if (getentropy(bytes, size)) abort(); }
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def linked(binary: Path) -> dict[str, Path]:
    found = dict(re.findall(r"(\S+) => (\S+)", run("ldd", binary)))
    return {name: Path(path).resolve(True) for name, path in found.items() if not GLIBC.match(name)}


def private(name: str) -> str:
    """A name that no other library in the process has."""
    return f"graphopt-{name}"


def rebuild_expat(copy: Path) -> None:
    """Debian's calls arc4random_buf, for which alone it needs a newer glibc than Ubuntu 22.04's."""
    archive = ["-Wl,--whole-archive", "-l:libexpat.a", "-Wl,--no-whole-archive"]
    command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", "-xc", "-", "-xnone", *archive]
    subprocess.run([*command, "-o", str(copy)], input=ARC4RANDOM, text=True, check=True)


def relink(binary: Path, libraries: dict[str, Path], search_path: str) -> None:
    for name in libraries.keys() & run("patchelf", "--print-needed", binary).split():
        run("patchelf", "--replace-needed", name, private(name), binary)
    # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
    run("patchelf", "--force-rpath", "--set-rpath", search_path, binary)


def copy_licences(libraries: list[Path], folder: Path) -> None:
    owners = {run("dpkg-query", "-S", f"*/{path.name}").partition(":")[0] for path in libraries}
    lines = [
        "This wheel holds code of these Debian packages. `apt-get source` gets their source.\n"
    ]
    for package in sorted(owners | {"libxxhash-dev"}):
        text = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.txt").write_text(text)
        for shared in re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", text):
            shutil.copy(shared, folder)
        lines.append(run("dpkg-query", "-W", "-f", "${Package} ${Version}", package))
    (folder / "README.txt").write_text("\n".join(lines) + "\n")


def oldest_glibc(binaries: list[Path]) -> int:
    """The minor version that they need."""
    return max(map(int, re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-T", *binaries))))


def main() -> None:
    tree = Path(sys.argv[1])
    package, (info,) = tree / "graphopt", tree.glob("*.dist-info")
    command, library = package / "bin/graphopt", package / "libgraphopt.so"
    libraries = linked(command) | linked(library)
    (package / "lib").mkdir()
    copies = [package / "lib" / private(name) for name in libraries]
    for copy, path in zip(copies, libraries.values(), strict=True):
        shutil.copy(path, copy)
        if path.name.startswith("libexpat"):
            rebuild_expat(copy)
        run("patchelf", "--set-soname", copy.name, copy)
        relink(copy, libraries, "$ORIGIN")
    relink(command, libraries, "$ORIGIN/../lib")
    relink(library, libraries, "$ORIGIN/lib")

    licences = info / "licenses"
    licences.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).parents[2] / "LICENSE", licences)
    copy_licences(list(libraries.values()), licences)
    glibc = oldest_glibc([command, library, *copies])
    tag = f"Tag: py3-none-manylinux_2_{glibc}_{platform.machine()}"
    (info / "WHEEL").write_text(re.sub(r"Tag: .*", tag, (info / "WHEEL").read_text()))


if __name__ == "__main__":
    main()
