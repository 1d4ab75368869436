"""Uploading a result to the Hugging Face Hub, which happens only when the user asks."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.progress import say


@dataclasses.dataclass(frozen=True)
class Upload:
    name: str | None  # of the repository; None uploads nothing
    kind: Literal["model", "dataset"]
    is_public: bool

    def __post_init__(self) -> None:
        require(self.name is not None or not self.is_public, "public is for --push_to_hub NAME.")

    def prepare(self) -> str:
        """Make the repository, so that a bad name or token shows before the work. Return its full name."""
        if self.name is None:
            return ""
        from huggingface_hub import HfApi

        with self._explain_errors():
            repo = HfApi().create_repo(self.name, repo_type=self.kind, private=not self.is_public, exist_ok=True)
            is_private = HfApi().repo_info(repo.repo_id, repo_type=self.kind).private
        require(
            is_private or self.is_public,
            f"{repo.repo_id} exists and is public, so nothing was uploaded. Pass --public, or choose another name.",
        )
        return str(repo.repo_id)

    def push(self, folder: Path, files: Sequence[str], replaces: Sequence[str]) -> None:
        """Upload the `files`, and delete what an earlier upload left that matches `replaces`. Both hold globs."""
        name = self.prepare()
        if not name:
            return
        from huggingface_hub import HfApi

        with self._explain_errors(f" {folder} is complete, and the same command only uploads it."):
            HfApi().upload_folder(
                repo_id=name,
                repo_type=self.kind,
                folder_path=folder,
                allow_patterns=list(files),
                delete_patterns=list(replaces),
                commit_message="Upload from codexlab",
            )
        say(f"  uploaded to the {self.kind} repository {name}")

    @contextlib.contextmanager
    def _explain_errors(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises its own, its HTTP library's and ValueError
            raise CodexlabError(
                f"Cannot upload to {self.name} ({first_line(error)}). Check the name, and run `hf auth login` with a "
                f"token that may write.{advice}"
            ) from None
