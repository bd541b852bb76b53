"""The bodies that models' APIs take and give: their paths, their parts and their streams.

Nothing here does I/O or imports a provider's SDK.
"""
