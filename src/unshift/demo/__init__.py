"""The whole story on digits: a model breaks at a new site, and check, label and adapt give one model for both."""
