description: Domain alignment by maximum mean discrepancy, at ce-tiny's budget
extend: ce-tiny
method: mmd
