"""HTCondor's lists, whose items are parted by commas or white space."""


def split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()
