"""What the viewer shows. Where the API raises at damage, these give all that can be read."""
