"""Time and peak memory of `convloom explain` as a whole process.

python benchmarks/explain_speed.py [MODEL...]
"""

import sys

from processes import CONVLOOM, measured

for model in sys.argv[1:] or ("lenet", "mobilenetv2", "vgg16"):
    runs = sorted(measured((*CONVLOOM, "explain", model)) for _ in range(3))
    print(f"{model}: {runs[1].seconds:.2f} s, {runs[1].megabytes:.0f} MB (median of 3)")
