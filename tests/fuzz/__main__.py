import sys

from fuzz import fuzz

result = fuzz(seed=int(sys.argv[1]) if sys.argv[1:] else 0, rounds=30_000)
print(result.stdout, result.stderr, sep="", end="")
sys.exit(result.returncode)
