"""One command of a build, with what it finds around it."""

import posixpath
from dataclasses import dataclass

from cudalock.dockerfile.image_files import ImageFiles
from cudalock.dockerfile.variables import ShellVariables
from cudalock.dockerfile.words import Word

SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[Word, ...]  # never empty
    variables: ShellVariables
    folder: str
    files: ImageFiles
    certain: bool = True  # False under a condition that only a build can decide
    stdin: Word | None = None
    output: Word | None = None  # the file after > or >>
    appends: bool = False
    chosen: bool = False  # a comparison chose its branch, and not the success of other work
    too_deep: bool = False  # it runs a script whose calls are nested too deeply to follow
    span: range = range(0)  # the bytes, in its RUN's script, of the command there that is or runs this one
    is_inner: bool = False  # that command runs it through a function, a script or a `$(...)`
    pipe_in: object = None  # set if it has any input; of a pipe, the writing commands' `pipe_out`
    pipe_out: object = None  # set if a pipe or a `$(...)` takes its output
    may_fail: bool = False  # its RUN may succeed even if it fails
    must_fail: bool = False  # its RUN stops if it succeeds
    unmade: tuple[str, ...] = ()  # the folders of PATH that get their Python only from a later command

    @property
    def name(self) -> str:
        """The program's name, without its folder."""
        return posixpath.basename(self.words[0].text.strip('"'))

    @property
    def path_folders(self) -> list[str]:
        """The folders of PATH. /usr/bin stands for those that the base image sets."""
        return [posixpath.normpath(one) for one in (self.variables.get("PATH") or "").split(":") if one]

    def path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, name))

    def on_path(self, name: str) -> str:
        """The path of the program that `name` runs, if the Dockerfile put it in the image. Else empty."""
        folders = ["."] if "/" in name else [*self.path_folders, *SYSTEM_FOLDERS]
        paths = (self.path(posixpath.join(folder, name)) for folder in folders)
        return next((path for path in paths if self.files.find(path)), "")
