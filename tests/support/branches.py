"""Two branches of a project, merged by real git."""

import os
import re

from support.judges import program, run

_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}


def drop_checksums(project):
    """Make the lock what the first release would have written."""
    text = re.sub(r"(?m)^checksum = .*\n", "", project.lock_path().read_text())
    project.lock_path().write_text(text)
    return text


class Branches:
    """Starts from the project as it is now."""

    def __init__(self, project, *, checksums=True):
        self.project, self.checksums = project, checksums
        self.git("init", "-q", "-b", "ours")
        self._commit()
        self.git("branch", "theirs")

    def git(self, *arguments, status=0):
        identity = ("-c", "user.name=test", "-c", "user.email=test@cudalock.invalid")
        return run(
            program("git"), *identity, *arguments, cwd=self.project.folder, env=_ENVIRONMENT, status=status
        )

    def merge(self, ours, theirs, choice=None):
        """Make each change on its branch and merge. Returns whether git saw no conflict.

        `choice` is the side that the user then takes in each conflict, leaving the rest as git merged it.
        """
        for branch, change in (("theirs", theirs), ("ours", ours)):
            self.git("checkout", "-q", branch)
            change()
            self._commit()
        is_clean = self.git("merge", "-q", "--no-edit", "theirs", status=None).returncode == 0
        if choice and not is_clean:
            self.git("merge", "--abort")
            self.git("merge", "-q", "--no-edit", "-X", choice, "theirs")
        return is_clean

    def _commit(self):
        if not self.checksums:
            drop_checksums(self.project)
        self.git("add", "locks")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
