description: Domain-adversarial training, at ce-tiny's budget
extend: ce-tiny
method: dann
