description: One-against-rest sigmoids for open sets, at ce-tiny's budget
extend: ce-tiny
method: bce
