source: {table: table.csv}
output: out
data: {label: hired, favourable: 1, sensitive: sex}
