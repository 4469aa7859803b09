"""CSV files and live pipes, read in flat memory and answered as the rows arrive.

`lines` decodes what has arrived, `layout` finds the header and the separator, `rows` cuts the lines into rows,
`kinds` tells numbers from categories, `cells` turns text into values, `table` joins these steps, and `output`
writes the results.
"""
