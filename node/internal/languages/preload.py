"""What the template code-interpreter has done before its snapshot. It defines none of a cell's names."""

import io

import matplotlib.pyplot as plt
import pandas as pd

# Using them brings in the modules that they load late, openpyxl among them.
sheet = io.BytesIO()
pd.DataFrame({"x": ["a", "b"], "y": [1.5, 2]}).to_excel(sheet)
frame = pd.read_excel(sheet)
frame.groupby("x").sum().plot.bar().figure.savefig(io.BytesIO(), format="png")
frame.describe().to_html()
repr(frame)
plt.close("all")
