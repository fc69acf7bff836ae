"""Whisper's particulars."""
