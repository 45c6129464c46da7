"""The commands of ``scheduler-manage``. Only the one that runs is imported."""
