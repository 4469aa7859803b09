"""CSV files and live pipes, read in flat memory and answered as the rows arrive.

`lines` decodes what has arrived, `layout` finds the header and the separator, `table` cuts the lines into
rows, `cells` turns their text into values, and `output` writes the results.
"""
