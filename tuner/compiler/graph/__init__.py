"""The operations that both model formats are put in terms of. Images are (batch, channels, *space) here."""
