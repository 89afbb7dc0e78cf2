// Scores the folder that an export with gains has written.
