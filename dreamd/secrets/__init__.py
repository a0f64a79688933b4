"""Detects credentials and private markers, so that the text they apply to is quarantined."""
