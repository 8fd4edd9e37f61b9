"""`python -m trunkhub.cards model_cards` brings the catalog's cards up to date."""

import argparse
from pathlib import Path

from trunkhub.cards.collection import refresh_cards

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    refresh_cards(parser.parse_args().folder)
