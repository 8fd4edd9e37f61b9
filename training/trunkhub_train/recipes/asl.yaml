description: Asymmetric loss, at ce-tiny's budget
extend: ce-tiny
method: asl
