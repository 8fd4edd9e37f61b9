"""`python -m trunkhub.torchrun` is torchrun, with time for the ranks to save when it is stopped."""

from torch.distributed.run import main

from trunkhub.core.shutdown import time_to_save

if __name__ == "__main__":
    with time_to_save():
        main()
