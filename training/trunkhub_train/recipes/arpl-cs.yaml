description: ARPL with a GAN's confusing samples, for ce-tiny's epochs
extend: ce-tiny
method: arpl-cs
