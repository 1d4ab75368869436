import os

import pytest

# Runs each index of the job array in turn, with the variables that Slurm sets.
SBATCH = r"""#!/bin/bash
script="${@: -1}"
cat "$script" >> "$SUBMITTED"
last=$(sed -nE 's/^#SBATCH --array=0-([0-9]+).*/\1/p' "$script")
for index in $(seq "${FIRST_INDEX:-0}" "$last"); do
  SLURM_ARRAY_TASK_ID=$index SLURM_NODELIST=localhost bash "$script" >&2
done
echo "Submitted batch job 1"
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    programs = {"sbatch": SBATCH, "srun": '#!/bin/sh\nshift 3\nexec "$@"\n', "scontrol": "#!/bin/sh\necho localhost\n"}
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SUBMITTED", str(tmp_path / "submitted"))
