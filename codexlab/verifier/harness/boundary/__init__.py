"""How values and calls cross between the tests' process and the sample's.

`channel` carries JSON. `wire` turns values into that and back, with `kinds` for what crosses by value and `mirrors`
for what stays where it is. `peer` makes and serves requests, and `guard` is the peer on the tests' side, which trusts
nothing that arrives.
"""
