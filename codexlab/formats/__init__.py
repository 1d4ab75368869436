"""How problems and corpora become token ids."""
