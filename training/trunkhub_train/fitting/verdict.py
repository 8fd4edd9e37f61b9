"""Telling the user how the fine-tuning trial fared, and why it passed or failed."""

from trunkhub_train.fitting.selection import Scores, harm_of, is_level, merit
from trunkhub_train.options import Favour


def verdict_on_trial(tuned: Scores, to_beat: Scores, favour: Favour, pretrained: Scores) -> str:
    """Name the rule of `choose_tuned` that decided. `to_beat` is the best frozen candidate."""
    harm = harm_of(tuned, pretrained, favour)
    if harm:
        return f"Fine-tuning failed its trial, because it {harm} than the pretrained backbone."
    if merit(tuned, favour) < merit(to_beat, favour):
        return "Fine-tuning failed its trial, because it trailed the best frozen candidate."
    if is_level(to_beat, tuned, favour):
        return "Fine-tuning failed its trial, because its lead was within the noise."
    return "Fine-tuning passed its trial, clearly ahead of the best frozen candidate."


def outcome_of_trial(tuned: Scores, frozen: Scores) -> str:
    """Say how the trial compares with the best frozen candidate, on the same fold."""
    pairs = {
        "top-1": (tuned.top1, frozen.top1),
        "balanced accuracy": (tuned.balanced, frozen.balanced),
        "mAP": (tuned.known, frozen.known),
        "mAP on new classes": (tuned.new, frozen.new),
    }
    changes = [
        f"{name} by {after - before:+.1f}"
        for name, (after, before) in pairs.items()
        if after is not None and before is not None
    ]
    return f"On {len(tuned.rows)} held-out images, the trial changed {', '.join(changes)}."
