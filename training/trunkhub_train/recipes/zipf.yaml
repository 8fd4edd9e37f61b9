description: Zipf's label smoothing, at ce-tiny's budget
extend: ce-tiny
method: zipf
