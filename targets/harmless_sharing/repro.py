"""Bug: lexicon crashes on the index that finder returns for an unknown word."""

import finder
import lexicon

print(lexicon.length(finder.find("red")))
print(lexicon.length(finder.find("mauve")))
