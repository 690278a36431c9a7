"""nnunetv2's own planning, preprocessing and training, in the paper's configuration."""

import os
from pathlib import Path
from unittest.mock import patch

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.run.run_training import get_trainer_from_args

from repair.parallel import cores
from repair.segment.checkpoint import find_checkpoint, read_checkpoint
from repair.train.dataset import NAME, NUMBER

CONFIGURATION = "3d_fullres"
_EPOCH_STEPS = 250


def train_network(work: Path, steps: int, gpu_gb: float, device: torch.device) -> Path:
    """From the dataset in `work`/raw to a model folder under `work`. What an earlier call finished is kept."""
    folders = {f"nnUNet_{part}": str(work / part) for part in ("raw", "preprocessed", "results")}
    # With the last variable set, nnU-Net would send its log to a web service.
    with patch.dict(os.environ, folders, nnUNet_wandb_enabled="0"):
        done = work / "preprocessed" / NAME / "done"
        if not done.exists():
            # Each process takes seconds to start, and works on one scan at a time.
            processes = min(cores(), 4, len(list((work / "raw" / NAME / "imagesTr").iterdir())))
            planning.extract_fingerprint_dataset(NUMBER, num_processes=processes, verbose=False)
            planning.plan_experiment_dataset(NUMBER, gpu_memory_target_in_gb=gpu_gb)
            planning.preprocess_dataset(NUMBER, configurations=[CONFIGURATION], num_processes=[processes])
            done.touch()

        trainer = get_trainer_from_args(NAME, CONFIGURATION, "all", device=device)
        trainer.num_epochs = -(-steps // _EPOCH_STEPS)
        trainer.num_iterations_per_epoch = -(-steps // trainer.num_epochs)
        trainer.num_val_iterations_per_epoch = -(-trainer.num_iterations_per_epoch // 25)
        trainer.save_every = 1
        fold = Path(trainer.output_folder)
        if not find_checkpoint(fold):
            if latest := find_checkpoint(fold, "latest"):
                read_checkpoint(latest)  # nnU-Net 2.8 would run any code in it
                trainer.load_checkpoint(str(latest))
            trainer.run_training()
    if (final := fold / "checkpoint_final.safetensors").exists():  # the model may go to a machine with nnU-Net 2.8
        torch.save(read_checkpoint(final), final.with_suffix(".pth"))
    return fold.parent
