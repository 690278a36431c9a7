"""TreeTopology's panel, its tabs, and the results behind them."""
