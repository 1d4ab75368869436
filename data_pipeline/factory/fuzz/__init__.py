"""Step 3: find inputs for a draft, with the reference's answer to each."""
