"""The widgets and state that the pages share."""
