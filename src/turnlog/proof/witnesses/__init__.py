"""Has outside parties vouch for checkpoints, and checks what they said."""
