import io

import pandas as pd

from mnlfa_lang.report.export import write_csv


def test_cells_stay_text_in_a_spreadsheet():
    file = io.StringIO()
    write_csv(pd.DataFrame({"=name": ["=1+1", "@a", "-b", "-1.5", "plain"], "x": [-1, 2, 3, 4, 5]}), file)
    assert file.getvalue().split() == ["'=name,x", "'=1+1,-1", "'@a,2", "'-b,3", "-1.5,4", "plain,5"]
