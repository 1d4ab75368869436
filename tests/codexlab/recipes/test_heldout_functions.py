"""A run that ends with Codex scores only functions that the model has not been trained on."""

import pyarrow
import pyarrow.parquet as parquet

import codexlab
from codexlab.outputs.corpus_files import Corpus
from codexlab.recipes.heldout_functions import unseen_functions
from codexlab.recipes.sections import corpus_settings

TOTAL = '''\
def total(prices, limit):
    """Add up the prices that are under the limit."""
    result = 0
    for price in prices:
        if price < limit:
            result += price
    return result
'''
CART = '''\
class Cart:
    def heaviest(self):
        """Return the name of the heaviest item."""
        return max(self.items, key=lambda item: item.weight).name

    def undocumented(self):
        return len(self.items)
'''


def documented(name, number):
    return f'def {name}(text):\n    """Repeat the text."""\n    return text.{name}() * {number}\n'


def test_a_function_that_a_trained_file_gives_away_is_not_scored(tmp_path):
    files = {
        "heldout": {
            "shop/pricing.py": TOTAL + documented("upper", 2),
            "shop/cart/__init__.py": CART,
            "shop/utils.py": documented("title", 3),
            "tests/helpers.py": documented("lower", 4),
        },
        "train": {
            "shop/old.py": TOTAL.replace("total", "cheap_sum").replace("result", "sum_so_far"),
            "bank/utils.py": "def title(account):\n    return account.owner\n",
        },
    }
    for split, texts in files.items():
        (tmp_path / split).mkdir()
        rows = [{"repo": "repo", "path": path, "content": text} for path, text in texts.items()]
        parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / split / "00000.parquet")

    assert unseen_functions(tmp_path, limit=10) == (("cart.Cart.heaviest", "pricing.upper"), 2)
    assert len(unseen_functions(tmp_path, limit=1).names) == 1


def test_the_held_out_files_have_functions_unless_the_folder_was_split_before(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    for number in range(20):
        (repository / f"test_{number}.py").write_text(documented(f"test_{number}", number))
    (repository / "largest.py").write_text(CART + TOTAL)
    (repository / "pricing.py").write_text(documented("upper", 2))
    recipe = codexlab.load_recipe("repo", {"sources": [str(repository)], "corpus.workers": 1})

    new = codexlab.build_corpus(repository, tmp_path / "new", corpus_settings(recipe, tmp_path / "new")).out
    assert unseen_functions(new, limit=10).names == ("pricing.upper",)
    assert 1 < sum(map(len, Corpus(new).batches("heldout"))) <= 4

    old = codexlab.build_corpus(repository, tmp_path / "old", recipe.corpus).out
    assert codexlab.build_corpus(repository, old, corpus_settings(recipe, old)).reused
