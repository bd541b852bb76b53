"""The anchor: a place outside the database for a store's checkpoints and its ledger of acts."""
