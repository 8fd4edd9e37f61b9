description: Cross-entropy on domain-balanced batches, at ce-tiny's budget
extend: ce-tiny
method: erm
