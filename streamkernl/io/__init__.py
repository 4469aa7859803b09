"""CSV files and live pipes, read in flat memory and answered as the rows arrive.

`lines` decodes what has arrived, `layout` finds the header and the separator, `rows` cuts the lines into rows,
`kinds` tells numbers from categories, `cells` turns text into values, `table` joins these steps, and `output`
writes the results. `selection` picks the columns, `labels` finds the task that a column shows, and `order` notices
rows that run backwards. `resume` passes over input that a checkpoint has learned, and `printing` lays out tables
for people to read.
"""
